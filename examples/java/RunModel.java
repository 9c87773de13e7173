import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import java.util.Map;

class RunModel {
  public static void main(String[] arguments) throws Exception {
    var environment = OrtEnvironment.getEnvironment();
    try (var session = environment.createSession("demo/shapes.onnx");
        var images = OnnxTensor.createTensor(environment, new float[1][3][256][256]);
        var outputs = session.run(Map.of("images", images))) {
      var boxes = ((OnnxTensor) outputs.get(0)).getFloatBuffer();
      System.out.println(boxes.capacity() + " numbers, the first " + boxes.get(0));
    }
  }
}
