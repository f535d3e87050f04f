"""`kfp-load tune`: tries changes to an installation, and keeps those that help."""
