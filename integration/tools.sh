#!/bin/sh
# Installs a pinned set of programs from conda-forge into the user's cache.
#
# Usage: tools.sh NAME
#
# NAME is `sandbox` for environment.yml; any other names environment-NAME.yml. The file's `# programs:` line says what
# must be on PATH instead where the set cannot be installed.
set -eu

name=${1:?usage: tools.sh NAME}
case $name in
sandbox) file=$(dirname "$0")/environment.yml ;;
*) file=$(dirname "$0")/environment-$name.yml ;;
esac
if [ ! -f "$file" ]; then
    echo "There is no environment named '$name': $file does not exist." >&2
    exit 2
fi

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/vacate/tools/$name
# Written last, so that an interrupted installation is done again.
stamp=$prefix/installed.yml
if cmp -s "$file" "$stamp"; then
    exit 0
fi

for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null || continue
    echo "Installing the $name tools into $prefix with $installer, which can take a minute or two"
    rm -rf "$prefix"
    if "$installer" env create --yes --quiet --prefix "$prefix" --file "$file"; then
        cp "$file" "$stamp"
        exit 0
    fi
    rm -rf "$prefix"
    echo "$installer could not install $file." >&2
done

programs=$(sed -n 's/^# programs: //p' "$file")
missing=
for program in $programs; do
    command -v "$program" >/dev/null || missing="$missing $program"
done
if [ -n "$missing" ]; then
    echo "Missing programs:$missing" >&2
    echo "Put them on PATH, or install micromamba (https://mamba.readthedocs.io), mamba or conda to have them fetched." >&2
    exit 1
fi
echo "Using the $name tools on PATH; $file has the tested versions."
