//! A two-layer model and its training step. All that it has for profiling is `#[instrument]`.

use burn::nn::loss::{MseLoss, Reduction};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, ModuleOptimizer, SgdConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;
use tracing::instrument;

const BATCH: usize = 64;
const WIDTH: usize = 128;
const LEARNING_RATE: f64 = 0.01;

#[derive(Module, Debug)]
struct Model {
    hidden: Linear,
    output: Linear,
}

pub struct Trainer {
    model: Model,
    optimizer: ModuleOptimizer,
    batch: Tensor<2>,
}

impl Trainer {
    /// Takes the first steps too, which make the weights and compile the kernels.
    #[instrument(name = "warm_up", skip_all)]
    pub fn new(device: &Device) -> Self {
        let layer = || LinearConfig::new(WIDTH, WIDTH).init(device);
        let model = Model { hidden: layer(), output: layer() };
        let batch = Tensor::ones([BATCH, WIDTH], device);
        let mut trainer = Self { model, optimizer: SgdConfig::new().init(), batch };
        (0..4).for_each(|_| trainer.step());
        device.sync().expect("a working GPU");
        trainer
    }

    #[instrument(skip_all)]
    pub fn step(&mut self) {
        let prediction = self.forward();
        let loss = self.loss(prediction);
        let gradients = self.backward(loss);
        self.update(gradients);
    }

    #[instrument(skip_all)]
    pub fn forward(&self) -> Tensor<2> {
        self.model.output.forward(relu(self.model.hidden.forward(self.batch.clone())))
    }

    #[instrument(skip_all)]
    pub fn loss(&self, prediction: Tensor<2>) -> Tensor<1> {
        MseLoss::new().forward(prediction, self.batch.clone(), Reduction::Mean)
    }

    #[instrument(skip_all)]
    pub fn backward(&self, loss: Tensor<1>) -> GradientsParams {
        GradientsParams::from_grads(loss.backward(), &self.model)
    }

    #[instrument(skip_all)]
    pub fn update(&mut self, gradients: GradientsParams) {
        self.model = self.optimizer.step(LEARNING_RATE, self.model.clone(), gradients);
    }
}
