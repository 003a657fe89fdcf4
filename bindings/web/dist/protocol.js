// What passes between a program's thread, the engine's worker and module.cpp.
export {};
