//! Looks inside the graph of a small model. Given a folder, it also writes a picture's source and a
//! trace there.

use std::path::PathBuf;

use rushlight::nn::{Linear, Module, ParamStore};
use rushlight::{DType, Device, Layout, Result, Tensor, autograd};

fn main() -> Result<()> {
    let device = Device::Cpu;
    let store = ParamStore::new(DType::F32, device);
    let ring = Tensor::new([[0f32, 1., 0.], [0., 0., 1.], [1., 0., 0.]], device)?;
    let edges = store.parameter_from("edges", &ring.to_layout(Layout::Csr)?)?;
    let layer = Linear::new(&store.scope("layer"), 8, 4)?;
    let _forgotten = Linear::new(&store.scope("head"), 4, 2)?;
    let features = Tensor::randn([3, 8], DType::F32, device)?;
    let model = || {
        let hidden = layer.forward(&features)?;
        let messages = edges.tanh()?.matmul(&hidden)?;
        messages.add(&hidden)?.mean_all()
    };

    let graph = model()?.graph();
    println!("{graph}\n");
    println!("No gradient reaches {:?}\n", graph.unreached_parameters(&store));

    let hook = edges.register_hook(|grad| {
        println!("The gradient of the edges is\n{grad}\n");
        Ok(None)
    })?;
    model()?.backward()?;
    hook.remove();

    let broken = model()?.mul(0)?.sqrt()?;
    if let Err(anomaly) = autograd::detect_anomaly(|| broken.backward()) {
        println!("{anomaly}\n");
    }

    let ((), profile) = autograd::profile(device, || model()?.backward())?;
    println!("{profile}");

    if let Some(folder) = std::env::args_os().nth(1).map(PathBuf::from) {
        std::fs::write(folder.join("graph.dot"), graph.to_dot())?;
        std::fs::write(folder.join("trace.json"), profile.to_chrome_trace())?;
    }
    Ok(())
}
