//! Runs a model until a run fails, prints the error, and then runs it once more.
//!
//! usage: survivor MODEL

use std::error::Error;

use ort::{session::Session, value::Tensor};

fn run(session: &mut Session, shape: &[i64]) -> ort::Result<Vec<f32>> {
    let grey = vec![0.5f32; shape.iter().product::<i64>() as usize];
    let outputs = session.run(ort::inputs![Tensor::from_array((shape.to_vec(), grey))?])?;
    Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    let model = std::env::args().nth(1).ok_or("usage: survivor MODEL")?;
    let environment = ort::init().build()?;
    let mut session = Session::builder(&environment)?.commit_from_file(model)?;
    let shape = session.inputs()[0].dtype().tensor_shape().unwrap().to_vec();
    let first = run(&mut session, &shape)?;
    println!("running");

    let error = loop {
        match run(&mut session, &shape) {
            Ok(output) => assert!(output == first),
            Err(error) => break error,
        }
    };
    println!("{error}");
    assert!(run(&mut session, &shape)? == first);
    println!("running again");
    Ok(())
}
