"""`python -m tipmi_cli`, which is how torchrun and studies start the command line."""

from tipmi_cli.commands.app import main

if __name__ == "__main__":
    main()
