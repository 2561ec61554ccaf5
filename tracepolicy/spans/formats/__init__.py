"""Each of these modules reads one format of spans, except `loose.py`, which has what the JSON formats share."""
