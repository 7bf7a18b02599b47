//! Rebuilds the tensors of PyTorch's expect files and prints the files again.

use std::fmt::Write;

use rushlight::{DType, Device, PrintOptions, Result, Tensor};

use super::dtype_named;
use crate::common::{data_file, device};

/// The text of a file under construction.
struct Page {
    text: String,
    label: Device,
}

impl Page {
    fn show(&mut self, title: &str, tensor: &Tensor) {
        // A tensor that is on the labelled device has to say so by itself.
        let options = PrintOptions::new();
        let options =
            if tensor.device() == self.label { options } else { options.device_label(self.label) };
        writeln!(self.text, "# {title}\n{}", tensor.to_string_with(options)).unwrap();
    }
}

/// The numbers in `text`, which may stand between anything else.
fn numbers<T: std::str::FromStr>(text: &str) -> Vec<T> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c));
    words.filter_map(|word| word.parse().ok()).collect()
}

/// One case of a COO file, from its header and the dtypes in its headings.
fn print_coo(case: &str, uncoalesced: bool, page: &mut Page) -> Result<()> {
    let header: Vec<_> = case.lines().take(5).collect();
    let [shape, indices_shape, values_shape] = [0, 3, 4].map(|line| numbers::<usize>(header[line]));
    let (nnz, count) = (indices_shape[1], values_shape.iter().product::<usize>());
    let index = |at: usize| {
        let entry = if uncoalesced && at % nnz == nnz - 1 { 0 } else { at % nnz };
        (at / nnz * nnz + entry).min(shape[at / nnz] - 1) as i64
    };
    let indices = Tensor::from_vec(
        (0..indices_shape[0] * nnz).map(index).collect(),
        &indices_shape,
        device(),
    )?;
    let values = (0..count).map(|at| at as f64 / (count as f64 / 2.)).collect();
    let values = Tensor::from_vec(values, &values_shape, device())?;

    writeln!(page.text, "{}", header.join("\n")).unwrap();
    for heading in case.lines().filter(|line| line.starts_with("##")) {
        let dtype = dtype_named(heading.trim_matches(['#', ' ']));
        let mut x = Tensor::sparse_coo(&indices, &values.to_dtype(dtype)?, &shape)?;
        writeln!(page.text, "{heading}").unwrap();
        page.show("sparse tensor", &x);
        if dtype.is_float() {
            x = x.requires_grad_(true)?;
            page.show("after requires_grad_", &x);
            page.show("after addition", &(&x + &x)?);
        }
        page.show("_indices", &x.raw_indices()?);
        page.show("_values", &x.raw_values()?);
    }
    Ok(())
}

/// The dense tensor that PyTorch printed as `text`.
fn parse(text: &str, dtype: DType) -> Result<Tensor> {
    let body = &text[text.find('[').unwrap()..=text.rfind(']').unwrap()];
    let mut shape = Vec::new();
    let mut counts = Vec::new();
    for character in body.chars() {
        match character {
            '[' => counts.push(1),
            ',' => *counts.last_mut().unwrap() += 1,
            ']' => {
                shape.resize(shape.len().max(counts.len()), 0);
                let count = counts.pop().unwrap();
                shape[counts.len()] = count;
            }
            _ => {}
        }
    }
    if body == "[]" {
        shape = text.split_once("size=").map_or(vec![0], |(_, size)| numbers(size));
    }
    Tensor::from_vec(numbers::<f64>(body), shape, device())?.to_dtype(dtype)
}

/// One case of a compressed file, from the three arrays that are printed under it.
fn print_compressed(case: &str, layout: &str, page: &mut Page) -> Result<()> {
    let blocks: Vec<_> = case.split("\n# ").collect();
    let heading: Vec<_> = blocks[0].trim_matches(['#', ' ']).split('/').collect();
    let (dtype, index_dtype) = (dtype_named(heading[0]), dtype_named(heading[1]));
    let (pointers, plain) = (parse(blocks[2], index_dtype)?, parse(blocks[3], index_dtype)?);
    let build = match layout {
        "CSR" => Tensor::sparse_csr,
        "CSC" => Tensor::sparse_csc,
        "BSR" => Tensor::sparse_bsr,
        _ => Tensor::sparse_bsc,
    };
    let x = build(&pointers, &plain, &parse(blocks[4], dtype)?, numbers::<usize>(heading[2]))?;

    writeln!(page.text, "{}", blocks[0]).unwrap();
    page.show("sparse tensor", &x);
    if layout.ends_with('R') {
        page.show("_crow_indices", &x.crow_indices()?);
        page.show("_col_indices", &x.col_indices()?);
    } else {
        page.show("_ccol_indices", &x.ccol_indices()?);
        page.show("_row_indices", &x.row_indices()?);
    }
    page.show("_values", &x.values()?);
    Ok(())
}

/// The cases of a file, each of which starts with `start` after a blank line.
fn cases<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let separator = format!("\n\n{start}");
    let starts = text.match_indices(&separator).map(|(at, _)| at + 2);
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
    bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

/// On CUDA, PyTorch adds COO tensors by joining their lists. rushlight gives the CPU's entries
/// there, so a sum is expected to print as its CPU counterpart with the device as first suffix.
fn with_cpu_sums(cuda: &str, cpu: &str, printed: &str) -> String {
    let words =
        |block: &str| block.replace("device='cuda:0',", "").split_whitespace().collect::<String>();
    let blocks = cuda.split("\n# ").zip(cpu.split("\n# ")).zip(printed.split("\n# "));
    let blocks = blocks.map(|((cuda, cpu), printed)| {
        if !cuda.starts_with("after addition") {
            return cuda;
        }
        assert_eq!(words(printed), words(cpu));
        assert!(printed.contains("\n       device='cuda:0', size="), "{printed}");
        printed
    });
    blocks.collect::<Vec<_>>().join("\n# ")
}

#[test]
#[ignore = "needs RUSHLIGHT_DATA"]
fn all_expect_files_are_reproduced() -> Result<()> {
    let mut checked = 0;
    for entry in std::fs::read_dir(data_file("expect"))? {
        let name = entry?.file_name().into_string().unwrap();
        if !name.ends_with(".expect") {
            continue;
        }
        let read = |name: &str| std::fs::read_to_string(data_file("expect").join(name));
        let mut expected = read(&name)?;
        let label = if name.contains("CUDA") { Device::Cuda(0) } else { Device::Cpu };
        let mut page = Page { text: String::new(), label };
        let layout = name.split_once("print_Sparse").map(|(_, rest)| &rest[..3]);
        for case in cases(&expected, if layout.is_some() { "###" } else { "# shape" }) {
            match layout {
                Some(layout) => print_compressed(case, layout, &mut page)?,
                None => print_coo(case, name.contains("uncoalesced"), &mut page)?,
            }
            let blank_lines = &case[case.trim_end().len() + 1..];
            page.text += blank_lines;
        }
        if layout.is_none() && label != Device::Cpu {
            let cpu = read(&name.replace("CUDA", "CPU").replace("cuda", "cpu"))?;
            expected = with_cpu_sums(&expected, &cpu, &page.text);
        }
        for (line, (got, expected)) in page.text.lines().zip(expected.lines()).enumerate() {
            assert_eq!(got, expected, "{name}, line {}", line + 1);
        }
        assert!(page.text == expected, "{name} ends differently");
        checked += 1;
    }
    assert_eq!(checked, 13);
    Ok(())
}
