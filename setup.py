"""Packaging. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
JAX = ">=0.10.2,<0.13"
PAPERMILL = "papermill>=2.6,<3"
WANDB = ["wandb>=0.32,<1"]
MLFLOW = ["mlflow-skinny>=3.19,<4"]
SERVE = ["fastapi>=0.130,<1", "httptools>=0.6,<1", "prometheus-client>=0.21,<1", "uvicorn>=0.34,<1"]
HAYSTACK = ["haystack-ai>=3,<4"]
LANGCHAIN = ["langchain-core>=1,<2"]
ONNX = ["onnx>=1.17,<2", "onnxruntime>=1.22,<2"]
DOCUMENTS = [
    "beautifulsoup4>=4.13,<5",
    "docutils>=0.22,<1",
    "mammoth>=1.11,<2",  # Earlier ones read the files that a document links to.
    "markdown-it-py>=4,<5",
    "pypdfium2>=5,<6",
]
PARSE = ["stanza>=1.15,<2"]

setup(
    name="msmrc_jax",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "msmrc_jax/__init__.py").read_text())[0],
    description="Reading comprehension where the answer is not one span of the text, in JAX",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="MIT",
    python_requires=">=3.11",
    packages=[*find_packages(include=["msmrc_jax*"]), "msmrc_jax.configs", "msmrc_jax.sample"],
    package_dir={"msmrc_jax.configs": "configs"},
    package_data={
        "msmrc_jax": ["py.typed", "__init__.pyi"],
        "": ["*.toml"],  # In every package.
        "msmrc_jax.analysis": ["published.json", "report.html", "report.css", "report.js"],
        "msmrc_jax.artifacts": ["model_card.md"],
        "msmrc_jax.serving": ["page.html", "page.js"],
        "msmrc_jax.sample": ["*.jsonl", "README.md"],
    },
    entry_points={"console_scripts": ["msmrc = msmrc_jax.cli.main:main"]},
    install_requires=[
        f"jax{JAX}",
        "array-record>=0.8,<1",
        "chardet>=7.8,<8",
        "cloudpickle>=3,<4",
        "etils[epath]>=1.13,<2",
        "filelock>=3.16,<5",
        "flax>=0.12,<0.14",
        "fsspec>=2025.3",
        "grain>=0.2.15,<0.3",
        "huggingface-hub>=1,<3",
        "icu4py>=1.2,<2",
        "importlib-resources>=6,<8",  # TFDS imports it without declaring it.
        "jaxtyping>=0.3,<0.4",
        "jinja2>=3.1,<4",
        "lazy-loader>=0.4,<1",
        "loky>=3.5,<4",
        "matplotlib>=3.9,<4",
        "ml-collections>=1.1,<2",
        # It takes two seconds to import. The newest JAX, which needs Python 3.12, insists on it.
        "ml-dtypes!=0.7.0; python_version < '3.12'",
        "numpy>=2,<3",
        "openpyxl>=3.1,<4",
        "optax>=0.2.6,<0.3",
        "orbax-checkpoint>=0.12,<0.13",
        "pyarrow>=18,<28",
        "pydantic>=2.11,<3",
        "rapidfuzz>=3.10,<5",
        "regex>=2024.11,<2028",
        "rouge-score>=0.1.2,<0.2",
        "safetensors>=0.5,<1",
        "scipy>=1.15,<2",
        "spacy>=3.8,<3.9",  # The official metric's tokens are spaCy's.
        "tensorboardX>=2.6,<3",
        "tensorflow-datasets>=4.9.9,<5",
        "tokenizers>=0.22,<1",  # 1.0 has no offsets.
        "tqdm>=4.66,<5",
        "transformers[sentencepiece]>=5,<6",
    ],
    extras_require={
        "cuda": [f"jax[cuda13]{JAX}"],
        "cuda12": [f"jax[cuda12]{JAX}"],
        "tpu": [f"jax[tpu]{JAX}"],
        "gcs": ["etils[epath-gcs]>=1.13,<2"],
        "documents": [*DOCUMENTS, *ONNX],  # On a CPU, that is the default reader's faster engine.
        "parse": PARSE,
        "serve": SERVE,
        "onnx": ONNX,
        "haystack": HAYSTACK,
        "langchain": LANGCHAIN,
        "wandb": WANDB,
        "mlflow": MLFLOW,
        "notebooks": ["ipywidgets>=8,<9", "jupyterlab>=4,<5", PAPERMILL],
        "benchmarks": [
            *DOCUMENTS,
            *ONNX,
            *SERVE,
            "aiohttp>=3.10,<4",
            "bm25s>=0.2,<1",
            "ctranslate2>=4.5,<5",
            "reportlab>=4,<6",
            "torch>=2.6,<3",
        ],
        "dev": [
            *DOCUMENTS,
            *HAYSTACK,
            *LANGCHAIN,
            *MLFLOW,
            *ONNX,
            *PARSE,
            *SERVE,
            *WANDB,
            PAPERMILL,
            "bm25s>=0.2,<1",
            "build>=1.2,<2",
            "httpx>=0.28,<1",
            "hypothesis>=6.120,<7",
            "import-linter>=2.18,<3",
            "ipykernel>=6.29,<8",
            "jsonschema>=4.23,<5",
            "mypy>=2,<3",
            "playwright>=1.50,<2",
            "pytest>=9,<10",
            "pytest-xdist>=3.8,<4",
            "reportlab>=4,<6",
            "ruff>=0.17,<0.18",
            "torch>=2.6,<3",
        ],
    },
)
