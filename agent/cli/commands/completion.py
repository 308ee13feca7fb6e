"""`completion`: the script that teaches a shell our commands and options."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
      eval "$(unikprof-agent completion bash)"      # in ~/.bashrc; likewise for zsh
      unikprof-agent completion fish | source       # in ~/.config/fish/config.fish
    """
    from click.shell_completion import shell_complete

    program = context.find_root().command
    shell_complete(program, {}, "unikprof-agent", "_UNIKPROF_AGENT_COMPLETE", f"{shell}_source")
