//! A BERT forward pass whose ranges all come from candle's own spans.
//!
//! `rocprofv3 --marker-trace --output-format csv -- target/debug/candle-bert`

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::bert::{BertModel, Config};
use tracing_roctx::RoctxLayer;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

const PASSES: usize = 3;

fn main() -> Result<()> {
    let _guard = tracing_roctx::exit_guard();
    // candle's spans are at TRACE, so `RUST_LOG=info` hides them here. A real program should put
    // such a filter on its log layer alone.
    let global_filter = EnvFilter::try_from_default_env().ok();
    tracing_subscriber::registry().with(global_filter).with(RoctxLayer::new()).init();

    let config = Config {
        vocab_size: 100,
        hidden_size: 32,
        num_hidden_layers: 2,
        num_attention_heads: 4,
        intermediate_size: 64,
        max_position_embeddings: 16,
        ..Config::default()
    };
    // The model makes its spans as it loads, so the subscriber must be there by now.
    let random_weights = VarBuilder::from_varmap(&VarMap::new(), DType::F32, &Device::Cpu);
    let model = BertModel::load(random_weights, &config)?;

    let tokens = Tensor::new(&[[1u32, 17, 42, 99, 5, 2]], &Device::Cpu)?;
    for _ in 0..PASSES {
        let hidden = model.forward(&tokens, &tokens.zeros_like()?, None)?;
        println!("hidden states: {:?}", hidden.shape());
    }
    Ok(())
}
