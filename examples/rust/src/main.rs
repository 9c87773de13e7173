//! Runs a model through the `ort` crate. Under `ferrule exec`, ferrule does the work.

use ort::{session::Session, value::Tensor};

fn main() -> ort::Result<()> {
    let environment = ort::init().build()?;
    let mut session = Session::builder(&environment)?.commit_from_file("demo/shapes.onnx")?;

    let images = Tensor::from_array(([1, 3, 256, 256], vec![0f32; 3 * 256 * 256]))?;
    let outputs = session.run(ort::inputs!["images" => images])?;
    let (_shape, boxes) = outputs[0].try_extract_tensor::<f32>()?;
    println!("{} numbers, the first {}", boxes.len(), boxes[0]);
    Ok(())
}
