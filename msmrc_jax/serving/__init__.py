"""A reader in other people's systems: behind HTTP, and in their frameworks' pipelines.

| File | Its part |
|---|---|
| `server` | Listens, and stops on a signal |
| `app` | The routes, the API key and the limit on a body |
| `records` | A request's body becomes questions, each with its settings |
| `batcher` | Questions wait in one queue, and share the model's batches |
| `schema`, `metrics` | What `/openapi.json` and `/metrics` say |
| `haystack`, `langchain` | Adapters, which need no server |
"""
