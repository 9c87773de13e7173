// A program for Microsoft's onnxruntime jar.
//
// usage: java Client detect MODEL PICTURE | types MODEL | classify MODEL

import ai.onnxruntime.OnnxMap;
import ai.onnxruntime.OnnxSequence;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import ai.onnxruntime.TensorInfo;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

class Client {
  static final OrtEnvironment environment = OrtEnvironment.getEnvironment();

  /** Runs a picture from four threads, and leaves the session open. */
  static void detect(String model, String picture) throws Exception {
    var session = environment.createSession(model);
    var input = session.getInputInfo().values().iterator().next();
    long[] shape = ((TensorInfo) input.getInfo()).getShape();
    byte[] rgb = Files.readAllBytes(Path.of(picture));
    float[] planes = new float[rgb.length];
    for (int i = 0; i < rgb.length; ++i) {
      planes[i % 3 * (rgb.length / 3) + i / 3] = Byte.toUnsignedInt(rgb[i]) / 255f;
    }
    Callable<String> run =
        () -> {
          try (var images = OnnxTensor.createTensor(environment, FloatBuffer.wrap(planes), shape);
              var outputs = session.run(Map.of(input.getName(), images))) {
            var line = new StringJoiner(" ");
            var numbers = ((OnnxTensor) outputs.get(0)).getFloatBuffer();
            while (numbers.hasRemaining()) line.add(Float.toString(numbers.get()));
            return line.toString();
          }
        };
    var threads = Executors.newFixedThreadPool(4);
    var lines = threads.invokeAll(Collections.nCopies(4, run));
    threads.shutdown();
    for (var line : lines) System.out.println(line.get());
  }

  /** Loads a model from memory, and feeds it other types and a wrong shape. */
  static void types(String model) throws Exception {
    var options = new OrtSession.SessionOptions();
    options.setIntraOpNumThreads(1);
    options.setOptimizationLevel(OrtSession.SessionOptions.OptLevel.ALL_OPT);
    options.addCPU(false);
    try (options;
        var session = environment.createSession(Files.readAllBytes(Path.of(model)), options);
        var words = OnnxTensor.createTensor(environment, new String[] {"caf\u00e9", "tea"});
        var counts = OnnxTensor.createTensor(environment, new long[][] {{3, 1L << 40}});
        var column = OnnxTensor.createTensor(environment, new long[2][1]);
        var outputs = session.run(Map.of("words", words, "counts", counts));
        var chosen = session.run(Map.of("words", words, "counts", counts), Set.of("doubled"))) {
      System.out.println(session.getInputInfo() + " " + session.getOutputInfo());
      System.out.println(session.getMetadata());
      for (var output : outputs) {
        Object[] value = {output.getValue().getValue()};
        System.out.println(output.getKey() + " " + Arrays.deepToString(value));
      }
      System.out.println(chosen.size());
      try {
        session.run(Map.of("words", words, "counts", column));
      } catch (OrtException error) {
        System.out.println("refused " + error.getCode());
      }
    }
  }

  /** Reads a classifier's sequence of maps. */
  static void classify(String model) throws Exception {
    try (var session = environment.createSession(model);
        var scores = OnnxTensor.createTensor(environment, new float[][] {{0.25f, 0.75f}, {1, 0}});
        var outputs = session.run(Map.of("scores", scores))) {
      System.out.println(session.getOutputInfo());
      for (var row : ((OnnxSequence) outputs.get(0)).getValue()) {
        System.out.println(new TreeMap<>(((OnnxMap) row).getValue()));
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    switch (arguments[0]) {
      case "detect" -> detect(arguments[1], arguments[2]);
      case "types" -> types(arguments[1]);
      case "classify" -> classify(arguments[1]);
      default -> throw new IllegalArgumentException(arguments[0]);
    }
  }
}
