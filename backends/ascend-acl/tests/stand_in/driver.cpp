// All of each library but the first, which only has to be found.

extern "C" int standInDriver() { return 1; }
