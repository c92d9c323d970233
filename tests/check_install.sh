#!/usr/bin/env bash
# Installs emulant outside the checkout twice: from a built wheel beside the newest libraries, and
# from the git URL of the last commit beside the lowest that pyproject.toml allows. Each runs every
# command's --help and a demonstration. UV names the uv to use.
set -euo pipefail
uv=$(realpath "$(command -v "${UV:-uv}")")
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

check() {
    local name=$1 demonstration=$2
    shift 2
    "$uv" venv -q "$name"
    "$uv" pip install -q --python "$name" "$@"
    commands=$("$name/bin/emulant" --help | sed -n '/^Commands:/,$ s/^  \([a-z-]\+\) .*/\1/p')
    test -n "$commands"
    for command in $commands; do "$name/bin/emulant" "$command" --help >/dev/null; done
    "$name/bin/emulant" demo "$demonstration" --output "$name-results" >/dev/null
    for file in study.toml emulator.nc posterior.nc report.html; do test -s "$name-results/$file"; done
    echo "The commands and the $demonstration demonstration run with the $name libraries."
}

"$uv" build -q --wheel --out-dir dist "$project"
check newest haran dist/*.whl
check lowest drignei --resolution lowest-direct --all-extras -r "$project/pyproject.toml" \
    "git+file://$project@$(git -C "$project" rev-parse HEAD)"
