function _cfg
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l current (commandline --current-token --cut-at-cursor)
    set -l parts (string split --max 1 = -- $current)
    set -l key $parts[1]
    set -l source (_cfg_source $key)
    if test (count $words) -eq 1 -o "$words[-1]" = help
        _cfg_words ''
    else if test "$words[-1]" = --cfg
        echo job
    else if test "$words[-1]" = --config-dir
        __fish_complete_directories $current ''
    else if test (count $parts) -lt 2
        _cfg_words $words[2]
    else if test "$source" = path
        printf '%s\n' $key=(__fish_complete_path $parts[2])
    else
        set -l choices (_cfg_values $key)
        set -l runs_dir runs (string replace --filter --regex '^runs_dir=' '' -- $words)
        set -l folders cfg (string match --all --groups-only --regex -- '--config-dir[= ](\S+)' "$words")
        if test "$source" = config
            set -a choices (path basename $folders/$key/*.yaml | path change-extension '')
        else if test $key = name
            set choices (path basename $runs_dir[-1]/*/ | string match --invert cache)
        end
        printf '%s\n' (string replace --regex '[^=,]*$' '' -- $current)$choices
    end
end
complete --command cfg --no-files --arguments '(_cfg)'
