"""From downloads and users' files to examples."""
