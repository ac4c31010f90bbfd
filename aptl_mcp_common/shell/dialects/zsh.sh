# The session functions that are specific to zsh. session.sh says what each one is for.
unsetopt bang_hist correct correct_all; setopt interactive_comments rm_star_silent; eval 'unset HISTFILE' || :

__aptl_restore_builtins() {
  case ${functions[builtin]+shadowed} in shadowed) dis_functions[builtin]=: ;; esac
  \builtin enable eval kill printf read return set trap unset :
}

__aptl_reset_prompt() {
  \builtin unsetopt zle bang_hist prompt_sp prompt_cr notify check_jobs
  # Changing a read-only variable, such as a hardened TMOUT, would abort the function.
  for __aptl_line in precmd_functions preexec_functions PS1 RPS1 RPS2 TMOUT MAILCHECK; do
    { \builtin unset $__aptl_line || \builtin :; } always { TRY_BLOCK_ERROR=0; }
  done
  \builtin unfunction precmd preexec || \builtin :
  { PS1= PS2=; } always { TRY_BLOCK_ERROR=0; }
}

__aptl_read() { \builtin read -r __aptl_line; }

# Marker L says that the command is loaded. zsh reports a syntax error before it runs any of the text,
# so that error comes after L and with no marker B.
__aptl_schedule() { __aptl_mark L; }

__aptl_watch_prompt() { { PS1=$'\036%{%}'$__aptl_token$'P\037\n'; } always { TRY_BLOCK_ERROR=0; }; }
