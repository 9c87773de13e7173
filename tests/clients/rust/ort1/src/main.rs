//! YOLOv8 on `ort` 1.16, which releases the environment before the session.
//! Prints a line for each box: centre, size, score, class.
//!
//! usage: ort1 MODEL PICTURE cpu|cuda|tensorrt|directml

use ndarray::{Array, CowArray};
use ort::{Environment, ExecutionProvider, GraphOptimizationLevel, SessionBuilder, Value};

const LEAST_SCORE: f32 = 0.25;
const MOST_OVERLAP: f32 = 0.7;
const MOST_BOXES: usize = 300;

struct Detection {
    centre: [f32; 2],
    size: [f32; 2],
    score: f32,
    class: usize,
}

/// Intersection over union.
fn overlap(a: &Detection, b: &Detection) -> f32 {
    let shared = |axis: usize| {
        let reach = (a.size[axis] + b.size[axis]) / 2.0 - (a.centre[axis] - b.centre[axis]).abs();
        reach.min(a.size[axis]).min(b.size[axis]).max(0.0)
    };
    let both = shared(0) * shared(1);
    both / (a.size[0] * a.size[1] + b.size[0] * b.size[1] - both)
}

/// `output` has a row for each of centre, size and classes, and a column for each anchor.
fn candidates(output: &[f32], anchors: usize) -> Vec<Detection> {
    let classes = output.len() / anchors - 4;
    (0..anchors)
        .map(|anchor| {
            let at = |row: usize| output[row * anchors + anchor];
            let class = (0..classes).max_by(|a, b| at(4 + a).total_cmp(&at(4 + b))).unwrap();
            Detection { centre: [at(0), at(1)], size: [at(2), at(3)], score: at(4 + class), class }
        })
        .filter(|found| found.score > LEAST_SCORE)
        .collect()
}

fn suppress(mut candidates: Vec<Detection>) -> Vec<Detection> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept: Vec<Detection> = Vec::new();
    for next in candidates {
        let repeats =
            |old: &Detection| old.class == next.class && overlap(old, &next) > MOST_OVERLAP;
        if kept.len() < MOST_BOXES && !kept.iter().any(repeats) {
            kept.push(next);
        }
    }
    kept
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let cpu = ExecutionProvider::CPU(Default::default());
    let first = match arguments[3].as_str() {
        "cuda" => ExecutionProvider::CUDA(Default::default()),
        "tensorrt" => ExecutionProvider::TensorRT(Default::default()),
        "directml" => ExecutionProvider::DirectML(Default::default()),
        _ => cpu.clone(),
    };
    let environment =
        Environment::builder().with_name("yolo").with_execution_providers([first, cpu]).build()?;
    let session = SessionBuilder::new(&environment.into_arc())?
        .with_optimization_level(GraphOptimizationLevel::Level1)?
        .with_intra_threads(1)?
        .with_model_from_file(&arguments[1])?;

    let rgb = std::fs::read(&arguments[2])?;
    let planes = (0..3).flat_map(|plane| rgb[plane..].iter().step_by(3));
    let shape: Vec<usize> = session.inputs[0].dimensions().flatten().collect();
    let picture = Array::from_shape_vec(shape, planes.map(|&byte| byte as f32 / 255.0).collect())?;
    let picture = CowArray::from(picture);

    let outputs = session.run(vec![Value::from_array(session.allocator(), &picture)?])?;
    let output = outputs[0].try_extract::<f32>()?;
    let output = output.view();
    for found in suppress(candidates(output.as_slice().unwrap(), output.shape()[2])) {
        let Detection { centre: [x, y], size: [width, height], score, class } = found;
        println!("{x} {y} {width} {height} {score} {class}");
    }
    Ok(())
}
