#!/usr/bin/env bash
# Installs the committed tree outside the checkout, from a built wheel and from a git URL, and runs each
# from a directory that contains a user's cache/ and pipeline.py, then offline with copied weights.
# Needs a network connection, and takes about ten minutes.
#
#   tests/check_package.sh [VERSION]          with that Python, such as 3.15; by default that of .python-version
#   tests/check_package.sh [VERSION] --cpu    follows the docs' CPU-only install, which needs micromamba
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
version=$(cat "$checkout/.python-version")
is_cpu_only=false
for argument in "$@"; do
  if [ "$argument" = --cpu ]; then is_cpu_only=true; else version=$argument; fi
done
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Runs a command, and fails if it fails or if Python or a library prints a warning.
run_without_warnings() {
  "$@" 2>&1 | tee "$scratch/log"
  if grep -E '\.py:[0-9]+: \w*Warning|^\[W[0-9 ]|WARNING' "$scratch/log"; then exit 1; fi
}

if $is_cpu_only; then
  micromamba create --quiet --yes --prefix "$scratch/venv" -c conda-forge "python=$version" pip pytorch-cpu torchvision
else
  "python$version" -m venv "$scratch/venv"
fi
export PATH="$scratch/venv/bin:$PATH"
git clone --quiet "$checkout" "$scratch/source"
pip wheel --quiet --no-deps --wheel-dir "$scratch/dist" "$scratch/source"
rm -rf "$scratch/source"

for source in "$scratch"/dist/*.whl "git+file://$checkout"; do
  pip install --quiet "$source"
  if $is_cpu_only; then
    python -c 'import torch; assert torch.version.cuda is None, "pip replaced the CPU build of torch"'
    if pip list | grep -iE 'nvidia|cuda'; then exit 1; fi
    du -sh "$scratch/venv"
  fi
  cd "$(mktemp -d "$scratch/user.XXXX")"
  mkdir cache
  echo 'raise SystemExit("the user'\''s own module was imported")' | tee pipeline.py cli.py >cache/__init__.py
  run_without_warnings gated-vigat demo
  run_without_warnings gated-vigat explain --workdir work/demo
  test -s work/demo/report/index.html

  extract_hdf5=(gated-vigat extract --dataset work/demo/generated-clips --stage frames --set cache.backend=hdf5)
  if python -c 'import sys; sys.exit(sys.version_info >= (3, 15))'; then
    run_without_warnings "${extract_hdf5[@]}"
    test -n "$(find work/cache -name '*.h5')"
  else
    if "${extract_hdf5[@]}" 2>"$scratch/log"; then exit 1; fi
    grep 'needs Python 3.14' "$scratch/log"
    test ! -e work/cache
  fi

  run_without_warnings python -c '
import glob, vigat
clip = glob.glob("work/demo/generated-clips/val/flower/*")[0]
assert vigat.Recognizer.load("work/demo/model.safetensors").predict(clip)["label"] == "flower"'
  HF_HOME=$scratch/weights python -c 'import vigat; vigat.Recognizer.load("work/demo/model.safetensors").warm_up(thorough=True)'
  cp -rL "$scratch/weights" copied-weights
  HF_HOME=copied-weights HF_HUB_OFFLINE=1 run_without_warnings gated-vigat explain work/demo/generated-clips/val/flower \
    --model work/demo/model.safetensors --out offline
  test -s offline/index.html
  pip uninstall --quiet --yes gated-vigat
  echo "Installed from $source on $(python --version): it works."
done
