// The search for a pivot: the largest magnitude, and of equal ones the first. NaN is never chosen over a number.
#pragma once
#include "lib/number.cuh"

using Candidate = Tuple<Real, int32>;  // a magnitude, and where it is

constexpr auto better = [](Candidate a, Candidate b) {
    return b.head > a.head || (b.head == a.head && b.tail.head < a.tail.head) ? b : a;
};
