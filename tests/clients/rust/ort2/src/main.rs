//! RT-DETR on `ort` 2.0, with a session that is still alive on a worker thread at exit.
//! Prints a line for each query: centre, size, score, class.
//!
//! usage: ort2 MODEL PICTURE cpu|cuda|directml

use std::{error::Error, sync::mpsc, thread};

use ort::{
    environment::Environment,
    ep::{DirectML, ExecutionProvider, CUDA},
    memory::AllocationDevice,
    session::{
        builder::{GraphOptimizationLevel, SessionBuilder},
        Session,
    },
    value::Tensor,
};

fn input_shape(environment: &Environment, model: &str) -> ort::Result<Vec<i64>> {
    let session = Session::builder(environment)?.commit_from_file(model)?;
    Ok(session.inputs()[0].dtype().tensor_shape().unwrap().to_vec())
}

/// Returns where the session's tensors lie.
fn register(
    provider: &str,
    builder: &mut SessionBuilder,
) -> ort::Result<AllocationDevice<'static>> {
    if provider == "cuda" && CUDA::is_available()? {
        CUDA::default().register(builder)?;
        Ok(AllocationDevice::CUDA)
    } else if provider == "directml" && DirectML::is_available()? {
        DirectML::default().register(builder)?;
        Ok(AllocationDevice::DIRECTML)
    } else {
        Ok(AllocationDevice::CPU)
    }
}

fn detect(session: &mut Session, picture: Tensor<f32>) -> ort::Result<Vec<f32>> {
    let outputs = session.run(ort::inputs![picture])?;
    Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let environment = ort::init().with_name("rtdetr").build()?;
    let shape = input_shape(&environment, &arguments[1])?;

    let mut builder =
        Session::builder(&environment)?.with_optimization_level(GraphOptimizationLevel::Level3)?;
    let device = register(&arguments[3], &mut builder)?;
    let mut session = builder.commit_from_file(&arguments[1])?;

    let (pictures, inbox) = mpsc::channel();
    let (outbox, results) = mpsc::channel();
    thread::spawn(move || {
        for picture in inbox {
            outbox.send(detect(&mut session, picture)).unwrap();
        }
    });

    let rgb = std::fs::read(&arguments[2])?;
    let planes = (0..3).flat_map(|plane| rgb[plane..].iter().step_by(3));
    let planes: Vec<f32> = planes.map(|&byte| byte as f32 / 255.0).collect();
    let picture = Tensor::from_array((shape, planes))?;
    pictures.send(picture.to(device, 0)?.clone())?;
    pictures.send(picture)?;

    let rows = results.recv()??;
    assert_eq!(rows, results.recv()??, "a copy of the picture gave other boxes");
    for row in rows.chunks(6) {
        println!("{}", row.iter().map(f32::to_string).collect::<Vec<_>>().join(" "));
    }
    std::mem::forget(pictures); // So the worker is still waiting when the process ends.
    Ok(())
}
