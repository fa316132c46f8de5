# Prints the names of the folders in $1, or with a suffix in $2 those of its files that have it.
_cfg_names() {
    local folder="$1" entry
    case "$folder" in "~/"*) folder="$HOME/${folder#??}" ;; esac
    for entry in "$folder"/*"$2"; do
        if [ -d "$entry" ] || { [ -n "$2" ] && [ -f "$entry" ]; }; then
            entry="${entry##*/}"
            [ "$entry" = cache ] || printf '%s\n' "${entry%"$2"}"
        fi
    done
}

# Prints the values of the key in $1. The other arguments are the words of the command.
_cfg_choices() {
    local key="$1" source runs_dir=runs name= experiment=digits before= word
    source="$(_cfg_source "$key")"
    shift
    _cfg_values "$key"
    [ "$source" = config ] && _cfg_names "cfg/$key" .yaml
    for word in "$@"; do
        case "$word" in
            runs_dir=?*) runs_dir="${word#*=}" ;;
            name=?*) name="${word#*=}" ;;
            experiment=?*) experiment="${word#*=}" ;;
            --config-dir=?*) before=--config-dir word="${word#*=}" ;;
        esac
        [ "$source" = config ] && [ "$before" = --config-dir ] && _cfg_names "$word/$key" .yaml
        before="$word"
    done
    case "$key" in
        name) _cfg_names "$runs_dir" ;;
        run) _cfg_names "$runs_dir/${name:-$experiment}" | grep p_uncond_ ;;
    esac
}
