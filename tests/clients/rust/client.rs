//! A program on the `ort` crate; programs.py describes the arguments.
use ort::{session::Session, value::Tensor};
use std::{env, error::Error, fs, time::Instant};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().collect();
    let environment = ort::init().build()?;
    let mut session = Session::builder(&environment)?.commit_from_file(&arguments[1])?;
    let declared = session.inputs()[0].dtype().tensor_shape().ok_or("the input is no tensor")?;
    let shape: Vec<i64> = declared.iter().map(|&size| size.max(1)).collect();
    let bytes = fs::read(&arguments[2])?;
    let data: Vec<f32> = bytes.as_chunks().0.iter().map(|&chunk| f32::from_ne_bytes(chunk)).collect();
    let input = Tensor::from_array((shape, data))?;

    let seconds: f64 = arguments[4].parse()?;
    let clock = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || clock.elapsed().as_secs_f64() < seconds {
        let start = Instant::now();
        session.run(ort::inputs![&input])?;
        times.push(start.elapsed().as_nanos());
    }
    let count = times.len();
    times[count / 2..].sort();
    println!("run {}", times[count * 3 / 4]);

    let outputs = session.run(ort::inputs![&input])?;
    let (_, result) = outputs[0].try_extract_tensor::<f32>()?;
    let bytes: Vec<u8> = result.iter().flat_map(|value| value.to_ne_bytes()).collect();
    Ok(fs::write(format!("{}/run", arguments[3]), bytes)?)
}
