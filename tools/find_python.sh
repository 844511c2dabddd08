#!/usr/bin/env bash
# Print the path of the Python version in .python-version, or say how to install it.
# With PYTHON set, only that interpreter is considered.
cd "$(dirname "$0")/.." || exit
version=$(cat .python-version)
probe="import sys; assert sys.version.startswith('$version.'); print(sys.executable)"

# Every match on the PATH is tried, because a pyenv shim exists even where it cannot run.
while IFS= read -r candidate; do
    "$candidate" -c "$probe" </dev/null 2>/dev/null && exit
done < <(if [ -n "${PYTHON:-}" ]; then echo "$PYTHON"; else type -aP "python$version" python3; fi)

if [ -n "${PYTHON:-}" ]; then
    problem="PYTHON=$PYTHON is not that version"
else
    problem="there is no python$version on the PATH"
fi
cat >&2 <<END
mpidyn needs Python $version (h5py has no wheel for 3.15), but $problem.
Install it with one of:
    uv python install $version
    pyenv install $version
    conda create --name python$version python=$version && conda activate python$version
or load your cluster's module, or download it from https://www.python.org/downloads/.
If it is not on the PATH, name it: make run PYTHON=/path/to/python$version
END
exit 1
