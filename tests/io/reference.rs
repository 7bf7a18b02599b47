//! Public files, against the summaries that `record.py` made of them with SciPy and NumPy.

use rushlight::io::{self, NodeIds};
use rushlight::{Layout, Result, Tensor};

use crate::common::{assert_fails, data_file, device};

fn read(name: &str, part: &str) -> Result<Tensor> {
    let path = data_file(name);
    match part {
        "matrix" => io::load(path, device()),
        "edges" => io::load_edge_list(path, device())?.adjacency(),
        "ids" => match io::load_edge_list(path, device())?.ids() {
            NodeIds::Numbers(ids) => Tensor::new(ids.clone(), device()),
            other => panic!("{name} has {other:?}"),
        },
        _ => {
            let graph = io::load_graph(path, device())?;
            let tensor = match part {
                "adj" => Some(graph.adjacency()),
                "attr" => Some(graph.features()),
                "labels" => Some(graph.labels()),
                "idx_train" => graph.train(),
                "idx_val" => graph.val(),
                _ => graph.test(),
            };
            Ok(tensor.unwrap().clone())
        }
    }
}

fn weighted_sum(tensor: &Tensor) -> Result<f64> {
    let entries = tensor.to_layout(Layout::Coo)?;
    let (indices, values) =
        (entries.indices()?.to_vec::<i64>()?, entries.values()?.to_vec::<f64>()?);
    let term = |(entry, value): (usize, &f64)| {
        let column = indices.get(values.len() + entry).map_or(0, |column| column + 1);
        value * ((indices[entry] + 1 + column * 7919) % 1009 + 1) as f64
    };
    Ok(values.iter().enumerate().map(term).sum())
}

#[test]
#[ignore = "needs RUSHLIGHT_DATA"]
fn every_file_gives_what_scipy_gives_or_a_cause() -> Result<()> {
    for line in include_str!("summaries.tsv").lines() {
        match line.split('\t').collect::<Vec<_>>()[..] {
            [name, "refused", cause] => assert_fails(read(name, "matrix"), &[name, cause]),
            [name, part, shape, sum, magnitude] => {
                let tensor = read(name, part)?;
                let sizes: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
                assert_eq!(sizes.join("x"), shape, "{line}");
                let [sum, magnitude] =
                    [sum, magnitude].map(|number| number.parse::<f64>().unwrap());
                let ours = weighted_sum(&tensor)?;
                assert!((ours - sum).abs() <= 1e-13 * magnitude, "{line}: {ours}");
            }
            _ => panic!("{line}"),
        }
    }
    Ok(())
}
