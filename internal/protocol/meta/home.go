package meta

import pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

// movedMark ends the token of a row that has moved for good.
const movedMark = "home"

// Move returns the mutations that move every slot of a row to the target. They must be conditional on its having
// no intent. No sync lands afterwards: one that began before has an old token, and a later one finds all at home.
func Move() []*pb.Mutation {
	return []*pb.Mutation{SetSeal, SetTokenTo(append(NewToken(), movedMark...))}
}

// Moved reports whether [Move] has been applied to the row, so that its writers need its token no more. A seal
// alone does not say that: a sync that began before it may still land.
func (m *Row) Moved() bool {
	return len(m.Token) == tokenSize+len(movedMark) && m.Token[tokenSize:] == movedMark
}

var tokenSize = len(NewToken())
