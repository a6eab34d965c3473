# Written by `cargo xtask platforms` from table.rs and release.yml.in, in xtask/src/dist. Edit those.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.target }} (${{ matrix.backends }})
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: linux-x64, backends: 'cpu,vulkan,cuda,rocm,opencl-adreno,openvino,sycl', flags: '--static', runner: ubuntu-22.04, packages: '' }
          - { target: linux-x64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: '' }
          - { target: linux-arm64, backends: 'cpu,vulkan,cuda,opencl-adreno', flags: '--static', runner: ubuntu-22.04, packages: 'gcc-aarch64-linux-gnu libc6-dev-arm64-cross' }
          - { target: linux-arm64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: 'gcc-aarch64-linux-gnu libc6-dev-arm64-cross' }
          - { target: linux-s390x, backends: 'cpu', flags: '--static', runner: ubuntu-22.04, packages: 'gcc-s390x-linux-gnu libc6-dev-s390x-cross' }
          - { target: openeuler-x64, backends: 'cpu,ascend-acl', flags: '--static', runner: ubuntu-22.04, packages: '' }
          - { target: openeuler-x64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: '' }
          - { target: openeuler-arm64, backends: 'cpu,ascend-acl', flags: '--static', runner: ubuntu-22.04, packages: '' }
          - { target: openeuler-arm64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: '' }
          - { target: windows-x64, backends: 'cpu,vulkan,cuda,rocm,openvino,sycl', flags: '--static', runner: ubuntu-22.04, packages: 'gcc-mingw-w64-x86-64-win32' }
          - { target: windows-x64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: 'gcc-mingw-w64-x86-64-win32' }
          - { target: windows-arm64, backends: 'cpu,opencl-adreno', flags: '--static', runner: ubuntu-22.04, packages: '' }
          - { target: windows-arm64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: '' }
          - { target: macos-arm64, backends: 'cpu,vulkan', flags: '--static', runner: macos-15, packages: '' }
          - { target: macos-arm64, backends: 'cpu', flags: '', runner: macos-15, packages: '' }
          - { target: macos-x64, backends: 'cpu,vulkan', flags: '--static', runner: macos-15, packages: '' }
          - { target: macos-x64, backends: 'cpu', flags: '', runner: macos-15, packages: '' }
          - { target: ios-arm64, backends: 'cpu,vulkan', flags: '--static', runner: macos-15, packages: '' }
          - { target: ios-arm64, backends: 'cpu', flags: '', runner: macos-15, packages: '' }
          - { target: android-arm64, backends: 'cpu,opencl-adreno,vulkan', flags: '--static', runner: ubuntu-22.04, packages: '' }
          - { target: android-arm64, backends: 'cpu', flags: '', runner: ubuntu-22.04, packages: '' }
    steps:
      - uses: actions/checkout@v5
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Install the cross compiler
        if: matrix.packages != ''
        run: sudo apt-get update && sudo apt-get install --yes ${{ matrix.packages }}
      - name: Install micromamba, for the SYCL compiler
        if: contains(matrix.backends, 'sycl')
        uses: mamba-org/setup-micromamba@v2
      - run: cargo xtask dist --target ${{ matrix.target }} --backends ${{ matrix.backends }} ${{ matrix.flags }} --out archives
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}-${{ matrix.backends }}
          path: archives
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: archives
          merge-multiple: true
      - name: Draft the release
        run: gh release create "$GITHUB_REF_NAME" archives/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
