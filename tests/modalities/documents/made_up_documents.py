"""Documents of three kinds, and a model that tells them apart."""

import numpy as np

from wardfed_coordinator.simulation.members import load_study_for

SENTENCES = {
    "public": [
        "The hockey team won the cup in overtime last night.",
        "Which graphics card should I buy for my new computer?",
        "The rocket reached orbit and the satellite was released.",
        "I am selling my motorcycle, which has new tyres.",
        "The pitcher struck out nine batters in the game.",
    ],
    "private": [
        "Please call me about the contract before the board meets.",
        "I have moved our lunch meeting to Thursday at noon.",
        "Attached is the draft agreement for your comments.",
        "Our lawyers want to discuss the merger with you tomorrow.",
        "Let me know if you can join the conference call on the budget.",
    ],
    "confidential": [
        "The patient has chest pain and a history of diabetes.",
        "The biopsy of the left breast showed invasive carcinoma.",
        "She was given general anaesthesia and the incision was closed.",
        "His creatinine rose and dialysis was started on the ward.",
        "The abdomen is tender and the liver is enlarged.",
    ],
}


def document_study(*overrides, sites=3):
    return load_study_for("document-sensitivity", overrides, sites)


def write_documents(folder, each, seed=0):
    random = np.random.default_rng(seed)
    for label, sentences in SENTENCES.items():
        (folder / label).mkdir(parents=True)
        for number in range(each):
            (folder / label / f"{label[:3]}{number}.txt").write_text(
                " ".join(random.choice(sentences, 2, replace=False))
            )
    return folder
