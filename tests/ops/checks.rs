//! What is checked for each row of the table.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::check::{self, GradcheckOptions, Tolerance};
use rushlight::{DType, Device, ErrorKind, Layout, Result, Tensor, memory};

use super::samples::{Form, Operands, huge, numbers};
use super::table::{Function, Gives, OPS, Op};
use crate::common::{LAYOUTS, device, in_own_process};

const DTYPES: [DType; 7] =
    [DType::Bool, DType::U8, DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32];

pub fn check(op: &Op) -> Result<()> {
    for form in Form::ALL {
        check_dense(op, form).inspect_err(|_| eprintln!("{} on a dense {form:?}", op.name))?;
    }
    for layout in LAYOUTS {
        let matrix = Form::Matrix.operands(layout)?;
        if op.gives == Gives::DenseOnly {
            let error = (op.run)(&matrix).expect_err("a refusal");
            assert!(
                error.kind() == ErrorKind::Layout && error.message().contains("to_dense"),
                "{error}"
            );
            continue;
        }
        assert_eq!((op.run)(&matrix)?.layout(), expected_layout(op.gives, layout), "on {layout}");
        for form in Form::ALL {
            check_sparse(op, form, layout)
                .inspect_err(|_| eprintln!("{} on a {layout} {form:?}", op.name))?;
        }
        for dtype in DTYPES {
            check_dtype(op, &matrix, dtype)
                .inspect_err(|_| eprintln!("{} on {layout} of {dtype}", op.name))?;
        }
    }
    Ok(())
}

pub fn expected_layout(gives: Gives, layout: Layout) -> Layout {
    match (gives, layout) {
        (Gives::Always(layout) | Gives::Full(Some(layout)), _) => layout,
        (Gives::Dense, _) => Layout::Strided,
        (Gives::Transposed, Layout::Csr) => Layout::Csc,
        (Gives::Transposed, Layout::Csc) => Layout::Csr,
        (Gives::Transposed, Layout::Bsr(block)) => Layout::Bsc(block),
        (Gives::Transposed, Layout::Bsc(block)) => Layout::Bsr(block),
        (Gives::Unblocked, Layout::Bsr(_)) => Layout::Csr,
        (Gives::Unblocked, Layout::Bsc(_)) => Layout::Csc,
        _ => layout,
    }
}

/// Operands without a zero, at which many ops have a kink or a pole.
pub fn full_operands(form: Form) -> Result<Operands> {
    let operands = form.operands(Layout::Coo)?;
    let tensors = [0, 1, 2].map(|seed| numbers(operands.a.shape(), seed));
    Ok(operands.with(&tensors.into_iter().collect::<Result<Vec<_>>>()?))
}

/// The op on dense tensors has right gradients, and gives the same in every float dtype and on
/// strided operands.
fn check_dense(op: &Op, form: Form) -> Result<()> {
    if op.has_reference || matches!(form, Form::Mixed | Form::NoEntries) {
        return Ok(());
    }
    let operands = full_operands(form)?;
    let result = match (op.run)(&operands) {
        Err(_) if form.is_degenerate() => return Ok(()),
        result => result?,
    };
    let strided = operands.map(|x| x.transpose(0, -1)?.contiguous()?.transpose(0, -1))?;
    assert_same(&(op.run)(&strided)?, &result, DType::F64)?;
    if form == Form::Matrix {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let rounded = operands.map(|x| x.mul(16)?.round()?.div(16)?.to_dtype(dtype))?;
            let exact = (op.run)(&rounded.map(|x| x.to_dtype(DType::F64))?)?;
            let got = (op.run)(&rounded)?;
            assert_eq!(got.dtype(), if exact.dtype().is_float() { dtype } else { exact.dtype() });
            assert_same(&got, &exact, dtype)?;
        }
        check_sparse_derivatives(op.run, &operands, &result)?;
    }
    check_by_differences(op.run, &operands, &result)
}

/// The op on sparse tensors gives the values and gradients of its dense reference.
fn check_sparse(op: &Op, form: Form, layout: Layout) -> Result<()> {
    let sparse = form.operands(layout)?.map(|x| x.clone().requires_grad_(true))?;
    let dense = sparse.map(|x| x.detach().to_dense()?.requires_grad_(true))?;
    let (result, expected) = match ((op.run)(&sparse), (op.reference)(&dense)) {
        (_, Err(_)) if form.is_degenerate() => return Ok(()),
        // A sparse result has no way to be NaN or true where it stores nothing.
        (Err(error), _) if form.is_degenerate() && error.message().contains("not defined") => {
            return Ok(());
        }
        (result, expected) => (result?, expected?),
    };
    assert_eq!((result.dtype(), result.device()), (expected.dtype(), device()));
    assert_same(&result, &expected, DType::F64)?;
    assert_eq!(result.requires_grad(), result.dtype().is_float(), "the graph is cut");
    if !result.requires_grad() {
        return Ok(());
    }

    for ((got, expected), input) in
        gradients(&result, &sparse)?.iter().zip(gradients(&expected, &dense)?).zip(sparse.tensors())
    {
        if !input.is_sparse() {
            assert_same(got, &expected, DType::F64)?;
            continue;
        }
        assert_eq!(got.pattern()?, input.pattern()?.coalesce()?);
        assert_same(got, &expected.sparse_mask(input)?, DType::F64)?;
    }
    if (form, layout) == (Form::Matrix, Layout::Csr) || (form, layout) == (Form::Mixed, Layout::Coo)
    {
        check_sparse_derivatives(op.run, &sparse, &result)?;
    }
    check_by_differences(op.run, &sparse, &result)
}

/// For each operand, the sparse Jacobian and Hessian give the products of `jvp` and `hvp`.
fn check_sparse_derivatives(run: Function, operands: &Operands, result: &Tensor) -> Result<()> {
    let stored = |x: &Tensor| if x.is_sparse() { x.values()? } else { x.clone() }.flatten_all();
    for varied in (0..3).filter(|_| result.dtype().is_float()) {
        let inputs = operands.tensors().map(Tensor::detach);
        let f = |x: &Tensor| {
            let mut inputs = inputs.clone();
            inputs[varied] = x.clone();
            run(&operands.with(&inputs))
        };
        let loss = |x: &Tensor| f(x)?.square()?.sum_all();
        let (x, v) = (&inputs[varied], inputs[varied].mul(7)?.sin()?);
        let slope = autograd::jvp(|x| f(&x[0]), &[x], &[&v])?.1;
        let product = autograd::sparse_jacobian(f, x)?.matmul(&stored(&v)?)?;
        assert_same(&product, &stored(&slope)?, DType::F64)?;
        let curvature = autograd::hvp(|x| loss(&x[0]), &[x], &[&v])?.1.remove(0);
        let product = autograd::sparse_hessian(loss, x)?.matmul(&stored(&v)?)?;
        assert_same(&product, &stored(&curvature)?, DType::F64)?;
    }
    Ok(())
}

/// The gradients of a weighted sum of `result`.
pub fn gradients(result: &Tensor, operands: &Operands) -> Result<Vec<Tensor>> {
    let options = BackwardOptions::new().gradient(&weights(result.shape())?).allow_unused(true);
    autograd::grad_with(&[result], &operands.tensors(), options)
}

fn weights(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(1, shape.iter().product::<usize>() + 1, DType::F64, device())?
        .sin()?
        .reshape(shape)
}

fn check_by_differences(run: Function, operands: &Operands, result: &Tensor) -> Result<()> {
    if !result.dtype().is_float() || result.shape().contains(&0) || operands.a.shape().contains(&0)
    {
        return Ok(());
    }
    // Finite differences take many runs. On a GPU, the CPU's gradients are the quicker oracle.
    if device() != Device::Cpu {
        return check_against_cpu(run, operands);
    }
    let function = |inputs: &[Tensor]| run(&operands.with(inputs));
    let options = GradcheckOptions::new().fast(true).forward(true);
    check::gradcheck_with(function, &operands.tensors(), options)?;
    check::gradgradcheck_with(function, &operands.tensors(), options)?;
    Ok(())
}

/// The value, a tangent and the gradients of first and second order agree with those on the CPU.
fn check_against_cpu(run: Function, operands: &Operands) -> Result<()> {
    let derivatives = |device: Device| {
        let operands = operands.on(device)?.map(|x| x.detach().requires_grad_(true))?;
        let result = run(&operands)?;
        let options = BackwardOptions::new().allow_unused(true);
        let loss = |x: &Tensor| x.mul(weights(x.shape())?.to_device(device)?)?.square()?.sum_all();
        let first = autograd::grad_with(
            &[loss(&result)?],
            &operands.tensors(),
            options.clone().create_graph(true),
        )?;
        let losses =
            first.iter().filter(|x| x.requires_grad()).map(loss).collect::<Result<Vec<_>>>()?;
        let second = autograd::grad_with(&losses, &operands.tensors(), options)?;
        let tangents = operands.tensors().map(Tensor::detach);
        let (_, slope) = autograd::jvp(|inputs| run(&operands.with(inputs)), &tangents, &tangents)?;
        Ok::<_, rushlight::Error>([vec![result, slope], first, second].concat())
    };
    let mut pairs = derivatives(device())?.into_iter().zip(derivatives(Device::Cpu)?);
    pairs.try_for_each(|(got, expected)| assert_same(&got, &expected, DType::F64))
}

/// In another dtype, a method gives what it gives on the dense tensor, or both refuse. A function
/// of stored entries gives what it gives in `F64`.
fn check_dtype(op: &Op, matrix: &Operands, dtype: DType) -> Result<()> {
    let convert = |x: &Tensor| match dtype {
        DType::Bool | DType::U8 => x.abs()?.mul(3)?.ceil()?.to_dtype(dtype),
        DType::I32 | DType::I64 => x.mul(30)?.to_dtype(dtype),
        _ => x.to_dtype(dtype),
    };
    let sparse = matrix.map(convert)?;
    let result = (op.run)(&sparse);
    let expected = match op.has_reference {
        true => (op.run)(&sparse.map(|x| x.to_dtype(DType::F64))?),
        false => (op.run)(&sparse.map(Tensor::to_dense)?),
    };
    match (result, expected) {
        (Err(error), expected) if error.kind() == ErrorKind::DType && !dtype.is_float() => {
            assert!(op.has_reference || expected.is_err(), "{error}");
            Ok(())
        }
        (result, expected) => {
            let (result, expected) = (result?, expected?);
            assert!(op.has_reference || result.dtype() == expected.dtype());
            assert_same(&result, &expected.to_dtype(result.dtype())?, result.dtype())
        }
    }
}

/// Both are equal as dense tensors, to a few roundings in `precision`.
pub fn assert_same(got: &Tensor, expected: &Tensor, precision: DType) -> Result<()> {
    let tolerance = match precision {
        DType::BF16 => 2e-2,
        DType::F16 => 3e-3,
        DType::F32 => 2e-6,
        _ => 1e-11,
    };
    let comparable = |x: &Tensor| {
        let x = x.detach().to_device(Device::Cpu)?.to_dense()?.to_dtype(DType::F64)?;
        x.masked_fill(&x.isnan()?, f64::MAX)
    };
    check::assert_close_with(
        &comparable(got)?,
        &comparable(expected)?,
        Tolerance::new(tolerance, tolerance),
    )
}

#[test]
fn no_op_allocates_near_the_dense_size_of_a_huge_matrix() -> Result<()> {
    // The dense matrix would take 8 TB; a dense vector beside it takes 8 MB.
    const LIMIT: usize = 400 << 20;
    in_own_process(|| {
        for layout in LAYOUTS {
            let operands = huge(layout)?;
            for op in OPS.iter().filter(|op| !matches!(op.gives, Gives::DenseOnly | Gives::Full(_)))
            {
                memory::reset_peak();
                let result =
                    (op.run)(&operands).inspect_err(|_| eprintln!("{} on {layout}", op.name))?;
                if result.requires_grad() {
                    result
                        .sum_all()?
                        .backward()
                        .inspect_err(|_| eprintln!("{} on {layout}", op.name))?;
                }
                let peak = memory::stats().peak_bytes;
                assert!(peak < LIMIT, "{} on {layout} took {peak} bytes", op.name);
            }
            assert_eq!(operands.a.grad().unwrap().pattern()?, operands.a.pattern()?.coalesce()?);
        }
        Ok(())
    })
}
