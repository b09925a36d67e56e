"""Answering with a trained model. One question passes through these files in this order:

| File | What happens to it |
|---|---|
| `reader` | `Reader.answer_stream` takes it from the caller |
| `pipeline` | It joins a chunk of questions, whose size `questions.in_chunks` bounds |
| `ranking` | A cross-encoder scores its passages, if that is the ranker |
| `predict` | `Predictor.stream` takes the chunk through the next four steps |
| `text_work` | `tokenize` chooses its passages, and packs their tokens into rows |
| `encoding` | The rows go through the model, in batches. `onnx_engine` can take its place |
| `generation` | A generator searches for the answer's tokens, reading `memory` |
| `text_work` | `compose` turns the model's outputs into its `Scores` |
| `answering` | The scores become an `Answer`, with the help of `abstention` and `confidence` |

`text_workers` runs the text work in other processes, and `shards` divides a chunk between devices.
"""
