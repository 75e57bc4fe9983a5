package identity

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"math/big"
)

// Signature is the two numbers of a P-256 signature, one after the other.
type Signature = [64]byte

// Sign signs a statement, which must begin with words that say what it is for.
func (k *Key) Sign(statement []byte) (signature Signature) {
	digest := sha256.Sum256(statement)
	r, s, _ := ecdsa.Sign(rand.Reader, k.private, digest[:]) // it never fails
	r.FillBytes(signature[:32])
	s.FillBytes(signature[32:])
	return signature
}

// Signed reports whether this key made the signature for the statement.
func (k *Key) Signed(statement []byte, signature Signature) bool {
	digest := sha256.Sum256(statement)
	r, s := new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:])
	return ecdsa.Verify(&k.private.PublicKey, digest[:], r, s)
}
