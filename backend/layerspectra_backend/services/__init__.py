"""Operations that span several store modules: job submission, report validation and model export."""
