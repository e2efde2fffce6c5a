/* runtier's version, which every program prints and which a helper checks against its parent's. */
#pragma once

#define RUNTIER_VERSION "0.1.0"
