title: FGVC-Aircraft
credit: Maji, Rahtu, Kannala, Blaschko and Vedaldi, 2013
classes: 100
sizes: {train: 3334, val: 3333, test: 3333}
images:
  layout: files
  get: https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz
  archives: 'fgvc-aircraft-2013b\.tar\.gz'
  mark: '(images|)/\d{7}\.jpg'
  download:
    url: https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz
    checksum: md5:d4acdd33327262359767eeaa97a4f732
    megabytes: 2750
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/Aircraft_concepts_gpt-4o_final.json
    sha256: 234b2f354084ae41f8affb33d234492b065b544e78da1ed6e302b583f2333ec4
  class_list:
    path: data/classes_name/Aircraft_classes.txt
    sha256: 05bbcb82fca293087124fbb39061eca98946829899f8781b35cb5e70bfcefa71
  # The class list cuts these two names at the slash.
  aliases: {F: F/A-18, F-16A: F-16A/B}
  splits:
    train:
      path: dataset/Aircraft/splits/class2images_train.p
      sha256: 846e8ad9937b811b0b217bd5ade0caf3583bbf9238d78485934065119fc643d1
    val:
      path: dataset/Aircraft/splits/class2images_val.p
      sha256: a4eefcff54dd12d385582a517f61edead5d6caf92d9b30a7ed3b9a32ba0300fa
    test:
      path: dataset/Aircraft/splits/class2images_test.p
      sha256: 3cdb937171b190f5121d0180799f502433fdc3c71f19eeafeaa325f53116a2dd
