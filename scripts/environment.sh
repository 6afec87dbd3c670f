# Sourced by the other scripts: makes .venv if need be, and defines `install`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

install() {
    local stamp
    stamp=".venv/installed-$({ echo "$@"; cat pyproject.toml requirements-dev.txt; } | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing into .venv; the first time takes a few minutes." >&2
        pip install --quiet --disable-pip-version-check --editable ".[all]" "$@"
        touch "$stamp"
    fi
}
