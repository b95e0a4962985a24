# Sourced by scripts/demo and scripts/test: makes the environment, and installs the checkout into it.
# PYTHON chooses the interpreter, and CDMS_VENV the environment's folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${CDMS_VENV:-$root/.venv}

install() {
    local extras=$1 python=${PYTHON:-python3}
    if [ ! -x "$venv/bin/pip" ]; then
        if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'; then
            echo "cdms_jax needs Python 3.11, 3.12 or 3.13. Name one with PYTHON=/path/to/python." >&2
            exit 1
        fi
        "$python" -m venv "$venv"
    fi
    local stamp="$venv/installed$extras"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing into $venv. This takes a minute or two, once." >&2
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root$extras"
        cp "$root/pyproject.toml" "$stamp"
    fi
}
