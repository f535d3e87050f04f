"""Observing the database, for the schemas of KFP and of the metadata store."""
