"""These modules judge the stored spans in rounds, and settle or withdraw the findings."""
