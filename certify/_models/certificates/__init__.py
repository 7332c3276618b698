"""The certificate of one model's risk. docs/certificates.md describes it.

    ModelProof: what `risk_on_sample` keeps, and the file that it becomes      proof.py
    verify_model                                                               verifier.py
       | require the model's file, the rows and the threshold
       | read the attacks                                                      attacks.py
       | Replay: in place of a search, ask about each row and each attack      review.py
       | list every move of a safe row, or else prove it again                 review.py
    ModelClaim: a `ModelRisk` from those verdicts, and how they were checked   claim.py
       | what the author chose, and the sentence would not show                disclosures.py

The file, its digests and the checks that all kinds share are in `_certificates`. risk.py imports proof.py,
and the verifier imports risk.py, so this module imports neither.
"""
