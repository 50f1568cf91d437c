title: HAM10000
credit: Tschandl, Rosendahl and Kittler, 2018
classes: 7
sizes: {train: 8010, val: 1000, test: 1005}
images:
  layout: files
  get: HAM10000_images_part_1.zip and HAM10000_images_part_2.zip, in one folder, from https://doi.org/10.7910/DVN/DBW86T
  archives: 'HAM10000_images_part_[12]\.zip|dataverse_files\.zip'
  mark: '(?i)(ham10000.*|.*part.?[12]|images|)/ISIC_\d{7}\.jpg'
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/HAM10000_concepts_gpt-4o_final.json
    sha256: b3ec4e2da003da707501d86c70604c948bac108c888e1f8c43e5ba6fe85ad1ba
  class_list:
    path: data/classes_name/HAM10000_classes.txt
    sha256: a1ae8e8e983fc2118fe02f3ed3cf26f19dc8d26df280bad17c1ba46870c03fa3
  splits:
    train:
      path: dataset/HAM10000/splits/class2images_train.p
      sha256: 79996d26897204fbbc9aed4e9ef76923959dddbc983ff600918230d16b8e5dd2
    val:
      path: dataset/HAM10000/splits/class2images_val.p
      sha256: 96b6a0b180d6a7a1e42079161ca4b905d2bd68dd0c50437bed562866485b4203
    test:
      path: dataset/HAM10000/splits/class2images_test.p
      sha256: c97e2ce5f8f97615d77a220bba7ba6e739cafb80a9d71263349bf2301acde85f
