"""`python -m modinf_pymc` is the command `modinf`."""

from modinf_pymc._cli import main

if __name__ == "__main__":
    main(prog_name="modinf")
