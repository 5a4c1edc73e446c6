"""Card templates (Jinja), installed as `acros_common.model_cards`."""
