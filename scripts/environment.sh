# Sourced by scripts/demo and scripts/test: makes the environment, and installs the checkout into it.
# PYTHON chooses the interpreter, and CDMS_VENV the environment's folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${CDMS_VENV:-$root/.venv}
release=$(<"$root/.python-version")

is_new_enough() {
    "$1" -c "import sys; sys.exit(sys.version_info < (${release/./, }))"
}

# The package and each extra have a stamp: a copy of the pyproject.toml that they were installed from.
is_installed() {
    for part in "$@"; do
        cmp -s "$root/pyproject.toml" "$venv/installed-$part" || return
    done
}

pip_install() {
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# `install` gives it the checkout with its extras. .ci/run has a quicker one.
install_editable() {
    pip_install --editable "$1"
}

# The arguments are extras.
install() {
    local python=${PYTHON:-python$release} extras
    extras=$(IFS=,; echo "$*")
    if [ ! -x "$venv/bin/pip" ]; then
        if ! is_new_enough "$python"; then
            echo "cdms_jax needs Python $release. Name one with PYTHON=/path/to/python." >&2
            exit 1
        fi
        "$python" -m venv "$venv"
    elif ! is_new_enough "$venv/bin/python"; then
        echo "$venv has a Python older than $release. Delete that folder, and run this again." >&2
        exit 1
    fi
    if ! is_installed package "$@"; then
        echo "Installing into $venv. This takes a minute or two, once." >&2
        install_editable "$root${extras:+[$extras]}"
        for part in package "$@"; do
            cp "$root/pyproject.toml" "$venv/installed-$part"
        done
    fi
}
