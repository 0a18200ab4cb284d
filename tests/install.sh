#!/usr/bin/env bash
# Installs multiq outside the checkout, from a wheel and from the last commit, and trains with each.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"

for source in wheels/multiq-*.whl "git+file://$checkout"; do
  echo "Installing from $source"
  venv/bin/pip install --quiet --constraint "$checkout/requirements/product.txt" "$source"
  venv/bin/multiq train flappy --steps 400_000 --out run --overwrite
  venv/bin/python -c "
import multiq
assert 'site-packages' in multiq.__file__, multiq.__file__
assert multiq.evaluate('run').mean_score > 5, 'it ran, but did not learn'"
  venv/bin/multiq report run
  venv/bin/pip uninstall --quiet --yes multiq
done
