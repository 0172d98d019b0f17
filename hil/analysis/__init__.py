"""What can be learnt from a recording: summaries, exports, plots, comparisons and motor fits."""
