"""The indexer of sparse attention: the logits from which DeepSeek chooses its top k keys."""
