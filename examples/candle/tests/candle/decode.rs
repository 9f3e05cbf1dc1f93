//! The example `decode`.

use std::collections::HashSet;

use cutask_candle::decode::{CONTEXT, Decoder, Transformer, VOCABULARY, generate_eagerly};

use crate::{assert_says, test};

#[test]
fn replayed_tokens_are_the_eager_ones() {
    test(async |runtime, runner| {
        let mut decoder = Decoder::new(&runtime, 7).await?;
        let model = Transformer::random(7, runner.device())?;
        // The second prompt finds the first one's entries in the cache.
        for (prompt, len) in [(&[1, 2, 3][..], 16), (&[900], 10)] {
            let tokens = decoder.generate(prompt, len).await?;
            assert_eq!(tokens, generate_eagerly(&model, runner.device(), prompt, len)?);
            assert!(tokens.len() == len && HashSet::<&u32>::from_iter(&tokens).len() > len / 2, "{tokens:?}");
        }
        assert_says(decoder.generate(&[1], CONTEXT + 1).await.unwrap_err(), "from 1 to 256");
        assert_says(decoder.generate(&[VOCABULARY as u32], 2).await.unwrap_err(), "below 1024");
        Ok(())
    });
}
