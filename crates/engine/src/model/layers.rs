//! The small layers that every family shares, and the loader that reads them.

use std::ops::Range;

use crate::LoadError;
use crate::backend::{Activation, Backend, Precision, Result};
use crate::checkpoint::{Stored, Weights};

/// Reads the tensors under one prefix onto a backend.
#[derive(Clone)]
pub(crate) struct Loader<'a, B> {
    pub backend: &'a B,
    pub weights: &'a Weights,
    pub precision: Precision,
    pub prefix: String,
}

impl<'a, B: Backend> Loader<'a, B> {
    /// The loader for a part of this one.
    pub fn at(&self, part: impl std::fmt::Display) -> Self {
        Self {
            prefix: format!("{}{part}.", self.prefix),
            ..self.clone()
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.weights.contains(&format!("{}{name}", self.prefix))
    }

    pub fn stored(&self, name: &str, shape: &[usize]) -> Result<Stored<'a>, LoadError> {
        self.weights
            .tensor(&format!("{}{name}", self.prefix), shape)
    }

    pub fn values(&self, name: &str, length: usize) -> Result<Vec<f32>, LoadError> {
        self.stored(name, &[length])?.values()
    }

    pub fn unbiased(&self, stored: Stored<'_>) -> Result<Linear<B>, LoadError> {
        let matrix = self.backend.matrix(stored, self.precision)?;
        Ok(Linear { matrix, bias: None })
    }

    pub fn linear(
        &self,
        name: &str,
        shape: [usize; 2],
        bias: bool,
    ) -> Result<Linear<B>, LoadError> {
        self.linear_part(name, shape, 0..shape[0], bias)
    }

    /// Some outputs of a layer that is stored fused with others.
    pub fn linear_part(
        &self,
        name: &str,
        shape: [usize; 2],
        outputs: Range<usize>,
        bias: bool,
    ) -> Result<Linear<B>, LoadError> {
        let mut linear = self.unbiased(
            self.stored(&format!("{name}.weight"), &shape)?
                .slice(outputs.clone()),
        )?;
        if bias {
            let values = self.values(&format!("{name}.bias"), shape[0])?;
            linear.bias = Some(
                self.backend
                    .upload(values[outputs.clone()].to_vec(), outputs.len())?,
            );
        }
        Ok(linear)
    }

    /// Embeddings or an output head. They lose the most at 4 bits, so they keep 8.
    pub fn table(&self, name: &str, shape: [usize; 2]) -> Result<B::Matrix, LoadError> {
        let precision = match self.precision {
            Precision::Q4 => Precision::Q8,
            other => other,
        };
        self.backend
            .matrix(self.stored(&format!("{name}.weight"), &shape)?, precision)
    }

    pub fn norm(&self, name: &str, width: usize, epsilon: f32) -> Result<Norm<B>, LoadError> {
        Norm::new(
            self.backend,
            self.values(&format!("{name}.weight"), width)?,
            epsilon,
        )
    }

    pub fn mlp(
        &self,
        hidden: usize,
        inner: usize,
        activation: Activation,
        bias: bool,
    ) -> Result<Mlp<B>, LoadError> {
        Ok(Mlp {
            gate: self.linear("gate_proj", [inner, hidden], bias)?,
            up: self.linear("up_proj", [inner, hidden], bias)?,
            down: self.linear("down_proj", [hidden, inner], bias)?,
            activation,
        })
    }
}

pub(crate) struct Linear<B: Backend> {
    matrix: B::Matrix,
    bias: Option<B::Rows>,
}

impl<B: Backend> Linear<B> {
    pub fn forward(&self, backend: &B, x: &B::Rows) -> Result<B::Rows> {
        let [product] = Self::forward_all(backend, x, [self])?;
        Ok(product)
    }

    /// Applies several layers to one input, which is then prepared only once.
    pub fn forward_all<const N: usize>(
        backend: &B,
        x: &B::Rows,
        layers: [&Self; N],
    ) -> Result<[B::Rows; N]> {
        let mut products = backend.project(x, layers.map(|layer| &layer.matrix))?;
        for (product, layer) in products.iter_mut().zip(layers) {
            if let Some(bias) = &layer.bias {
                *product = backend.add(product.clone(), bias)?;
            }
        }
        Ok(products)
    }
}

/// `x / rms(x) * weight`, over each run of values as long as the weight.
pub(crate) struct Norm<B: Backend> {
    weight: B::Rows,
    epsilon: f32,
}

impl<B: Backend> Norm<B> {
    pub fn new(backend: &B, weight: Vec<f32>, epsilon: f32) -> Result<Self, LoadError> {
        let width = weight.len();
        let weight = backend.upload(weight, width)?;
        Ok(Self { weight, epsilon })
    }

    pub fn weightless(backend: &B, width: usize, epsilon: f32) -> Result<Self, LoadError> {
        Self::new(backend, vec![1.0; width], epsilon)
    }

    pub fn forward(&self, backend: &B, x: &B::Rows) -> Result<B::Rows> {
        backend.norm(x, &self.weight, self.epsilon)
    }
}

/// `down(activation(gate(x)) * up(x))`.
pub(crate) struct Mlp<B: Backend> {
    pub gate: Linear<B>,
    pub up: Linear<B>,
    pub down: Linear<B>,
    pub activation: Activation,
}

impl<B: Backend> Mlp<B> {
    pub fn forward(&self, backend: &B, x: &B::Rows) -> Result<B::Rows> {
        let [gate, up] = Linear::forward_all(backend, x, [&self.gate, &self.up])?;
        self.down
            .forward(backend, &backend.gate(gate, &up, self.activation)?)
    }
}

/// The activation that a configuration names.
pub(crate) fn activation(name: &str) -> Result<Activation, LoadError> {
    match name {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_pytorch_tanh" | "gelu_new" => Ok(Activation::Gelu),
        _ => Err(LoadError::Unsupported(format!("the activation `{name}`"))),
    }
}
