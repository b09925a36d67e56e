#!/bin/bash
# Installs the checkout in the current folder, on a TPU VM or in the Docker image:
#   bash install.sh UV PYTHON EXTRAS [PACKAGE...]
set -euo pipefail

uv=$1 python=$2 extras=$3
shift 3

# Stanza needs PyTorch, whose default build would bring gigabytes of CUDA libraries of its own.
"$uv" pip install --quiet --python "$python" --torch-backend cpu --editable ".[$extras]" "$@"

if [[ ,$extras, == *,parse,* ]]; then
  "$python" -c "import stanza; stanza.download('en', processors='tokenize,pos,constituency')"
fi
