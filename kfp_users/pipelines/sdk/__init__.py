"""The only code that imports the KFP SDK. It runs in a process of its own."""
