_cfg() {
    # Bash splits its own list of words at = and :, so they are read from the line again.
    local line="${COMP_LINE:0:COMP_POINT}" words all current before kept= typed choice
    read -a words <<< "$line"
    read -a all <<< "$COMP_LINE"
    [[ $line == *[^\\]" " ]] && words+=("")
    current="${words[${#words[@]}-1]}" before="${words[${#words[@]}-2]}"
    typed="$current"
    if [[ $current == *=* ]]; then
        kept="${current%%=*}=" typed="${current#*=}"
    fi

    local choices=() is_path=
    if [[ ${#words[@]} -eq 2 || $before == help ]]; then
        choices=(_cfg_words "")
    elif [[ $before == --cfg ]]; then
        choices=(echo job)
    elif [[ $before == --config-dir || $kept == --config-dir= || $(_cfg_source "${kept%=}") == path ]]; then
        is_path=1 typed="${typed#[\"\']}"
        choices=(compgen -f -- "$typed")
    elif [[ -n $kept ]]; then
        choices=(_cfg_choices "${kept%=}" "${all[@]}")
        typed="${typed##*,}" kept="${current%"$typed"}"
    else
        choices=(_cfg_words "${words[1]}")
    fi

    # Bash replaces only what follows the last of its separators.
    [[ $COMP_WORDBREAKS == *=* ]] && kept="${kept#*=}"
    COMPREPLY=()
    while IFS= read -r choice; do
        [[ $choice == "$typed"* ]] || continue
        [[ -n $is_path ]] || printf -v choice %q "$choice"
        COMPREPLY+=("$kept$choice")
    done < <(shopt -u failglob; "${choices[@]}")
    if [[ -n $is_path ]]; then
        compopt -o filenames 2> /dev/null
    elif [[ ${#COMPREPLY[@]} -eq 1 && ${COMPREPLY[0]} == *= ]]; then
        compopt -o nospace 2> /dev/null
    fi
    return 0
}
complete -F _cfg cfg
