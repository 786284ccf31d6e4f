# Sourced by the other scripts, with $extras set: enters the clone, and makes and activates .venv.
cd "$(dirname "$0")/.."
if [ ! -x .venv/bin/pip ]; then
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
        [ -n "$python" ] || { echo "lcdata needs Python 3.11 or newer; set PYTHON to one." >&2; exit 1; }
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv .venv
fi
PATH="$PWD/.venv/bin:$PATH"
stamp=".venv/installed-$extras-$(cat pyproject.toml constraints.txt | cksum | cut -d' ' -f1)"
if [ ! -e "$stamp" ]; then
    echo "Installing lcdata[$extras] into .venv ..." >&2
    pip install --quiet --constraint constraints.txt --editable ".[$extras]"
    touch "$stamp"
fi
