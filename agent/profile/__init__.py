"""The one model that every report and export reads."""
